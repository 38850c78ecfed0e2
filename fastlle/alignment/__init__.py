"""The local step: from each neighborhood's Gram matrix to its contribution to the matrix M."""
