"""A module for each page. A GET gives a `View`, and a POST a file or the address to go to next."""
