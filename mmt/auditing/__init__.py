"""Auditing a system that was trained elsewhere, to learn whether it uses its images.

An audit has the system translate each sentence with the right image, with wrong ones and with
none. `options` has its keys, `system` what a system must offer, and `lookup` the kinds there are.
`questions` lists the calls, and `answers` makes and stores them. For a user who brings output files
in place of a system, there are `output_runs`, `contrastive_files` and `wrong_copies`.
"""
