"""Values in, values out: a branch, a view and the time give a layout, edits and answers. Nothing here keeps state."""
