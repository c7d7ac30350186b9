"""Many runs in one table and one figure."""
