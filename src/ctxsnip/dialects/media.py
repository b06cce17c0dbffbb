"""What images and PDFs weigh. Providers bill them by picture and by page, not by the length of their base64."""

IMAGE_TOKENS = 1600
_PAGE_TOKENS = 2300
_PAGE_BASE64 = 80_000
_MOST_PAGES = 100


def document_tokens(base64_length: int) -> int:
    """Guess the pages from the size. Reported usage corrects the total on the next request."""
    return _PAGE_TOKENS * min(_MOST_PAGES, 1 + base64_length // _PAGE_BASE64)
