"""The decisions for one static pod on its node. Start reading at decide.next_action. Nothing here does I/O."""
