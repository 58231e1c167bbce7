"""The losses. Each gives its weighted terms by name; their sum is what training lowers."""
