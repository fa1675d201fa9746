#!/usr/bin/env bash
# Train a fork of fairseq on one system's data, and translate with it.
#
# It is written for Wu et al.'s release (github.com/LividWo/Revisit-MMT), and the defaults are the
# settings of that release's README. README.md, beside this file, says how to run and adapt it.
set -euo pipefail

data=$1
out=$2
seed=$3
src=$MMT_SRC
tgt=$MMT_TGT

# Each of these is set by a key: `--set trainer.updates=400` arrives as TRAINER_UPDATES.
repo=${TRAINER_REPO:?"Name the fork's folder with --set trainer.repo=/path/to/it"}
python=${TRAINER_PYTHON:-python}
merges=${TRAINER_MERGES:-10000}
layers=${TRAINER_LAYERS:-4}
dropout=${TRAINER_DROPOUT:-0.3}
learning_rate=${TRAINER_LR:-0.005}
warmup=${TRAINER_WARMUP:-2000}
updates=${TRAINER_UPDATES:-8000}
batch_tokens=${TRAINER_BATCH_TOKENS:-4096}
beam=${TRAINER_BEAM:-5}

if [[ ${MMT_CHECK:-} == 1 ]]; then
  updates=2
fi

case $MMT_IMAGES in
  features)
    task=mmt
    model=(--arch gated_tiny --visual_feature_file "$out/features.npy")
    ;;
  none)
    task=translation
    model=(--arch transformer_tiny)
    ;;
  *)
    echo "This fork reads features, not $MMT_IMAGES. Choose some with --set features=NAME." >&2
    exit 1
    ;;
esac

shared_flags=(--task "$task" --source-lang "$src" --target-lang "$tgt" --num-workers 0)
if [[ $MMT_DEVICE == cpu ]]; then
  shared_flags+=(--cpu)
fi

# A stopped trial is called again with the same folder. Only its checkpoints are worth keeping.
cd "$out"
rm -rf text binary
mkdir text
splits=($(sort -u "$data/to_translate.txt" "$data/to_score.txt"))

# 1. Cut the text into subwords, which are learned from the training set alone.
cat "$data/train.$src" "$data/train.$tgt" |
  "$python" -m subword_nmt.learn_bpe --symbols "$merges" > text/codes
for split in train "${splits[@]}"; do
  for language in "$src" "$tgt"; do
    if [[ -e $data/$split.$language ]]; then
      "$python" -m subword_nmt.apply_bpe --codes text/codes \
        < "$data/$split.$language" > "text/$split.$language"
    else
      # A test set has no references. preprocess.py needs some, and translating never reads them.
      cp "text/$split.$src" "text/$split.$language"
    fi
  done
done

# 2. The fork reads one table of features for all splits, and each line's row in it, counted from 1.
# preprocess.py needs those rows even for a text-only model.
"$python" - "$data" train "${splits[@]}" <<'PYTHON'
import os
import sys

import numpy as np

data, *splits = sys.argv[1:]
source = os.environ["MMT_SRC"]

first_row = 1
for split in splits:
    with open(f"text/{split}.{source}", "rb") as sentences:
        count = len(sentences.readlines())
    rows = np.arange(first_row, first_row + count)
    np.savetxt(f"text/{split}.vision.{source}", rows, fmt="%d")
    first_row += count

if os.environ["MMT_IMAGES"] == "features":
    tables = [np.load(f"{data}/features/{split}.npy") for split in splits]
    np.save("features.npy", np.concatenate(tables))
PYTHON

# 3. Binarise. The default format would keep the rows in 16 bits, which overflow after 65,535.
test_prefixes=$(printf 'text/%s,' "${splits[@]}")
"$python" "$repo/preprocess.py" --source-lang "$src" --target-lang "$tgt" \
  --trainpref text/train --validpref text/val --testpref "${test_prefixes%,}" \
  --joined-dictionary --dataset-impl cached --destdir binary

# 4. Train. fairseq goes on from its last checkpoint, if there is one.
"$python" "$repo/train.py" binary "${shared_flags[@]}" "${model[@]}" --seed "$seed" \
  --encoder-layers "$layers" --decoder-layers "$layers" --share-all-embeddings \
  --dropout "$dropout" --lr "$learning_rate" --warmup-updates "$warmup" \
  --max-tokens "$batch_tokens" --max-update "$updates" --patience 10 \
  --save-dir "$out/checkpoints" --no-epoch-checkpoints --log-format simple

# 5. Translate and score, with the checkpoint that did best on validation.
generate() {
  "$python" "$repo/generate.py" binary "${shared_flags[@]}" \
    --path checkpoints/checkpoint_best.pt --batch-size 128 "$@"
}

# Turn each line "P-<number> <log-probability of each token>" into "NATS TOKENS", in the order of
# the sentences. This fork prints natural logarithms. If yours prints bits, multiply by log(2).
sum_log_probabilities() {
  grep '^P-' | cut -c 3- | sort -n |
    LC_ALL=C awk '{ nats = 0; for (i = 2; i <= NF; i++) nats -= $i; print nats, NF - 1 }'
}

for index in "${!splits[@]}"; do
  split=${splits[index]}
  subset=test${index#0}  # preprocess.py has named the splits test, test1, test2 and so on.
  if grep -qxF "$split" "$data/to_translate.txt"; then
    generate --gen-subset "$subset" --beam "$beam" --max-len-a 2 --max-len-b 10 > "$split.txt"
  fi
  if grep -qxF "$split" "$data/to_score.txt"; then
    generate --gen-subset "$subset" --score-reference | sum_log_probabilities > "$split.nll"
  fi
done
