"""Function approximators, and the policy built from them."""
