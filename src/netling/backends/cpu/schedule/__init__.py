"""From fused groups to a flat list of kernel calls. Start reading at `scheduler`."""
