"""asyncflow beside other workflow engines, each in its own environment."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
