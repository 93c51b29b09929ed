"""A form sends its empty fields too."""

from pydantic import BeforeValidator

BLANK_IS_NONE = BeforeValidator(lambda text: text or None)
