"""`segment --report`: one page on which to check a batch's results by eye."""
