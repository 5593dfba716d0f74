"""Patch documents and what they do to a manifest: render(base, patches). No I/O."""
