"""Temporary aliases."""

from podpatch.patch.lint import likely_mistakes as likely_slips
from podpatch.patch.lint import patch_warnings, refuse_certain_conflicts
from podpatch.patch.lint import validate_patch as check_alone

__all__ = ["check_alone", "likely_slips", "patch_warnings", "refuse_certain_conflicts"]
