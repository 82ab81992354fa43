"""numba functions over the buffers of Arrow's string arrays. Only a corpus with steps imports them."""
