"""A transform that hands its input back."""

from lanceflow_transform import serve

serve(lambda batch: {"copy": batch["id"]})
