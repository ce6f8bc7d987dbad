"""What is done to each image before it is clustered: fills, background and exposure."""
