"""A model together with its text and images: translating with it, scoring, saving and loading it.

`translator.py` is the centre. A *trial*, which is one run of one model, scores its translator with
`evaluate.py`, and a user reaches a saved one through `trained_model.py`.
"""
