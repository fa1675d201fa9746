"""The translation model, and the search for its best translations.

A model is a *backbone*, which is a text-only encoder-decoder, joined with a *fusion*, which brings
the image into it.
"""
