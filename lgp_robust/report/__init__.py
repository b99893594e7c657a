"""Results for people to read: terminal tables and self-contained pages. Nothing here imports torch."""

from lgp_robust.report.pages import comparison_page, run_page, transfer_page

__all__ = ["comparison_page", "run_page", "transfer_page"]
