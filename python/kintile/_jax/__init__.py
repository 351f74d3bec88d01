"""What needs JAX: capturing its functions, and calling kernels from them."""
