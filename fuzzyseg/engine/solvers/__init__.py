"""What a method has to provide, and the solvers that most methods are composed from."""
