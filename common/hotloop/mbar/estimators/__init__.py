"""What is estimated beside the free energies, and the other ways to estimate those."""
