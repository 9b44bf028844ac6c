"""The mathematics, written once against the array API and the primitives."""
