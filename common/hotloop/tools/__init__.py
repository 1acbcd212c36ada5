"""The commands of `hotloop`. They use the library, and nothing in it uses them."""
