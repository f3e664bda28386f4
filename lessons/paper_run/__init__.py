"""The book-keeping of lesson 14: its flags, its folders, its estimates of time and disk, and its report."""
