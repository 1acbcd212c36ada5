"""JAX recipes that keep the device busy. The engine is `hotloop.loop`."""
