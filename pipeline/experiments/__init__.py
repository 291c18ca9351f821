"""Many runs at once, and their results beside the papers'."""
