"""From stored trials to verdicts. It needs neither torch nor the data.

Each step has a type of its own:

1. An `Experiment` is all that was fixed when a space was launched.
2. A `SeedGroup` is one system's trials, one for each seed, as far as they have finished.
3. `Results` holds all the groups, and what follows from them: the settings that tuning chose, and
   the trials that are needed next.
4. A `Candidate` is a model that reads real images, with the rivals that it must beat.
5. A `Matchup` compares two groups, in every metric and on every test set.
6. `Evidence` is a candidate's matchups with its rivals, and the `Verdict` that they give.
7. A `Finding` is that verdict as it is shown, with its warnings and its next step.

`find` in `findings.py` goes from the third step to the last.

A *space* is the YAML file that lists an experiment's systems and seeds, and a *trial* is one run of
one system with one seed. A *verdict* says whether a model gains from its image, and whether it
depends on it.
"""
