"""What the commands do to files. Each job is a picklable value that a plain function turns into a record."""
