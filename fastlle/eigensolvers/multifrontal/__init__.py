"""A multifrontal sparse factorization, ordered by nested dissection."""
