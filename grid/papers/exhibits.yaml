# A stored system belongs to a row if these keys have the row's values...
told_by: [backbone, size, fusion, mlp_form, features, objective, weight_decay, mask]
# ...and these are zero just where the row's are. Any other difference is a departure from the
# recipe in recipes.yaml: the row still shows, but without the published figures.
told_by_use_of: [critic_epochs]

tables:
  p1-table-1: &systems
    title: Wu et al. 2021, Table 1
    caption: BLEU.
    spaces: &all-systems [systems, systems-objects, model-size]
    figure: bleu
    rows:
      - {section: Text-only, label: Transformer-Base, system: &base fusion=none size=base learning_rate=0.0007|0.005,
         note: &rate "The paper states one learning rate, 0.005, and only Tiny is known to have had it. The shipped spaces give Small and Base 0.0007."}
      - {section: Text-only, label: Transformer-Small, note: *rate,
         system: &small fusion=none size=small learning_rate=0.0007|0.005}
      - {section: Text-only, label: Transformer-Tiny, system: fusion=none}
      - {section: Earlier systems, label: GMNMT, system: fusion=gmnmt,
         note: &quoted "The paper quotes GMNMT and DCCN from their own papers, whose objects, sizes and training differ from ours."}
      - {section: Earlier systems, label: DCCN, system: fusion=dccn, note: *quoted}
      - {section: Earlier systems, label: Doubly-ATT, system: fusion=doubly_attentive}
      - {section: Earlier systems, label: Imagination, system: fusion=imagination}
      - {section: Earlier systems, label: UVR-NMT, system: fusion=uvr}
      - {section: The paper's systems, label: Balanced Fusion, system: fusion=balanced}
      - {section: The paper's systems, label: Gated Fusion, system: fusion=gated}
      - {section: The paper's systems, label: RMMT-Static, system: &static fusion=rmmt_static fine_tune_bert=true retriever_rate=3e-5}
      - {section: The paper's systems, label: RMMT, system: &joint fusion=rmmt fine_tune_bert=true retriever_rate=3e-5}
    pairs: [en-de, en-fr]
    columns:
      - {label: "#Params", figure: parameters, style: millions}
      - &test2016 {label: Test2016, split: test_2016_flickr}
      - &test2017 {label: Test2017, split: test_2017_flickr}
      - &mscoco {label: MSCOCO, split: test_2017_mscoco}
    rivals:
      - {row: Transformer-Tiny, better: †, worse: ‡}
      - {row: Imagination, better: "*"}
    marks_note: The paper's marks are from its own test, and its ‡ is written †† here.

  p1-table-2:
    title: Wu et al. 2021, Table 2
    caption: >-
      Visual awareness of Gated Fusion: the share of its gates that are not zero in float32. It
      measures underflow, and not use of the image.
    spaces: [systems]
    corner: test set
    figure: gate_awareness
    style: percent
    system: fusion=gated
    rows:
      - {<<: *test2016, section: En-De, pair: en-de}
      - {<<: *test2017, section: En-De, pair: en-de}
      - {<<: *mscoco, section: En-De, pair: en-de}
      - {<<: *test2016, section: En-Fr, pair: en-fr}
      - {<<: *test2017, section: En-Fr, pair: en-fr}
      - {<<: *mscoco, section: En-Fr, pair: en-fr}
    columns: [{label: Visual awareness}]

  p1-table-3: &noise
    title: Wu et al. 2021, Table 3
    caption: >-
      BLEU with noise in place of the image. In brackets: noise minus ResNet features.
      The paper's brackets are as printed, and several disagree with its Table 1.
    spaces: [regularization]
    figure: bleu
    rows:
      - {label: Transformer, system: fusion=none}
      - {label: Doubly-ATT with noise, system: fusion=doubly_attentive features=noise, minus: fusion=doubly_attentive}
      - {label: Imagination with noise, system: fusion=imagination features=noise, minus: fusion=imagination}
      - {label: Gated Fusion with noise, system: fusion=gated features=noise, minus: fusion=gated}
    pairs: [en-de, en-fr]
    columns: [*test2016, *test2017, *mscoco]

  p1-table-4:
    title: Wu et al. 2021, Table 4
    caption: The sizes of the Transformer.
    spaces: [systems, model-size]
    corner: part
    style: count
    pair: en-de
    rows:
      - {label: "Layers of the encoder, and of the decoder", figure: layers}
      - {label: Width, figure: width}
      - {label: Feed-forward width, figure: feed_forward}
      - {label: Attention heads, figure: heads}
    columns:
      - {label: Base, system: *base}
      - {label: Small, system: *small}
      - {label: Tiny, system: fusion=none}

  p1-table-5:
    title: Wu et al. 2021, Table 5
    caption: >-
      VaTeX, English to Chinese, on the second half of its validation set. The paper does not say which
      half it took, nor its number of merges or of updates.
    spaces: [vatex]
    corpus: vatex
    recipe: features=i3d merges=20000 max_updates=50000
    pair: en-zh
    split: test
    rows:
      - {label: Transformer, system: fusion=none}
      - {label: with weight decay 0.1, system: fusion=none weight_decay=0.1}
      - {label: with weight decay 0.01, system: fusion=none weight_decay=0.01}
      - {label: with weight decay 0.001, system: fusion=none weight_decay=0.001}
      - {label: Doubly-ATT, system: fusion=doubly_attentive}
      - {label: Imagination, system: fusion=imagination}
      - {label: Gated Fusion, system: fusion=gated}
      - {label: RMMT-Static, system: *static}
      - {label: RMMT, system: *joint}
    columns:
      - {label: BLEU, figure: bleu}
      - label: METEOR
        figure: meteor
        note: >-
          Our METEOR is the mean of today's NLTK's sentence scores, on characters. The paper's is from a
          2020 NLTK that counted some matches twice, so the two do not compare.

  p1-table-6:
    <<: *systems
    title: Wu et al. 2021, Table 6
    caption: >-
      METEOR. Ours is the mean of today's NLTK's sentence scores. The paper's is from a 2020
      NLTK that counted some matches twice, and the rows that it quotes (GMNMT and DCCN) are Java
      Meteor. No two of the three compare. The paper gives no METEOR for UVR-NMT.
    figure: meteor
    rivals: []

  p1-table-7:
    <<: *noise
    title: Wu et al. 2021, Table 7
    caption: >-
      METEOR with noise in place of the image. In brackets: noise minus ResNet features.
      Ours is the mean of today's NLTK's sentence scores. The paper's is from a 2020 NLTK that counted some
      matches twice, so the two do not compare.
    figure: meteor

  p1-table-8:
    title: Wu et al. 2021, Table 8
    caption: BLEU on IWSLT'14, English to German. The paper gives no learning rate or number of updates for it.
    spaces: [iwslt14]
    corpus: iwslt14
    recipe: size=small merges=20000 learning_rate=0.0005 warmup_updates=4000 max_updates=50000
    pair: en-de
    rows:
      - {label: Transformer-Small, system: fusion=none}
      - {label: with weight decay 0.0001, system: fusion=none weight_decay=0.0001}
      - {label: RMMT-Static-Small, system: *static}
      - {label: RMMT-Small, system: *joint}
    columns: [{label: BLEU, figure: bleu, split: test}]

  p2-table-1: &rewards
    title: Qian et al. 2018, Table 1
    caption: The text-only LSTM.
    note: >-
      We score validation. The paper does not name its split: validation is likely, since its sample
      sentences come from there, but not certain.
    spaces: [reinforcement]
    recipe: &text backbone=lstm fusion=none
    split: val
    rows: &trainings
      - {label: MLE, system: objective=mle}
      - {label: A2C, system: objective=a2c}
      - {label: "A2C, warmed critic", system: objective=a2c critic_epochs=20}
    columns:
      - {section: Perplexity, label: de, pair: en-de, figure: perplexity}
      - {section: Perplexity, label: fr, pair: en-fr, figure: perplexity}
      - {section: Perplexity, label: cs, pair: en-cs, figure: perplexity}
      - {section: Sentence reward, label: de, pair: en-de, figure: reward}
      - {section: Sentence reward, label: fr, pair: en-fr, figure: reward}
      - {section: Sentence reward, label: cs, pair: en-cs, figure: reward}
      - {section: Corpus BLEU, label: de, pair: en-de, figure: bleu}
      - {section: Corpus BLEU, label: fr, pair: en-fr, figure: bleu}
      - {section: Corpus BLEU, label: cs, pair: en-cs, figure: bleu}

  p2-table-2:
    <<: *rewards
    title: Qian et al. 2018, Table 2
    caption: The LSTM with the image.
    recipe: &image backbone=lstm fusion=concat_mlp

  p2-table-4: &costs
    title: Qian et al. 2018, Table 4
    caption: Size and speed of the text-only LSTM, English to German.
    spaces: [reinforcement]
    corner: stage
    recipe: *text
    pair: en-de
    rows:
      - {label: MLE, system: objective=mle, stage: mle}
      - {label: Warming the critic, system: objective=a2c critic_epochs=20, stage: critic}
      - {label: A2C, system: objective=a2c, stage: joint}
    columns:
      - {label: Parameters, figure: parameters, style: count}
      - label: Seconds an epoch
        figure: seconds
        note: >-
          Our seconds leave out validation, and depend on the machine and on what else it ran. The paper's
          are from an AWS p2.xlarge.

  p2-table-5:
    <<: *costs
    title: Qian et al. 2018, Table 5
    caption: Size and speed of the LSTM with the image, English to German.
    recipe: *image

samples:
  p2-table-3:
    title: Qian et al. 2018, Table 3
    caption: >-
      Translations from French into English, by each system's first finished seed. A2C has no warmed
      critic. The paper does not say which it used.
    spaces: [reinforcement-samples]
    recipe: backbone=lstm
    pair: fr-en
    split: val
    lines: [12, 6, 56]
    rows:
      - {label: "MLE, text only", system: fusion=none}
      - {label: "A2C, text only", system: fusion=none objective=a2c}
      - {label: "MLE, text and image", system: fusion=concat_mlp}
      - {label: "A2C, text and image", system: fusion=concat_mlp objective=a2c}

# A figure's rows are its lines, and its columns are its panels.
figures:
  p1-figure-1: &decay
    title: Wu et al. 2021, Figure 1
    caption: >-
      BLEU against weight decay, English to German. A point is the mean of the seeds, and its bar
      their standard deviation.
    spaces: [regularization]
    figure: bleu
    pair: en-de
    across: weight_decay
    values: [0, 0.0001, 0.001, 0.01, 0.1]
    rows:
      - {label: Transformer, system: fusion=none}
      - {label: Doubly-ATT, system: fusion=doubly_attentive}
      - {label: Gated Fusion, system: fusion=gated}
    columns: [*test2016, *test2017, *mscoco]

  p1-figure-2:
    title: Wu et al. 2021, Figure 2
    caption: >-
      The mean gate of Gated Fusion after each epoch, as the median of the seeds that reached it.
      Ours is on validation and on a log scale. The paper's is on Test2016: it starts above 0.5, and ends
      below 1e-9.
    spaces: [systems]
    figure: gate_mean
    rows: [{label: Gated Fusion, system: fusion=gated}]
    columns: [{label: En-De, pair: en-de}, {label: En-Fr, pair: en-fr}]

  p1-figure-3:
    <<: *decay
    title: Wu et al. 2021, Figure 3
    caption: >-
      METEOR against weight decay, English to German: the mean of today's NLTK's sentence scores,
      which does not compare with the paper's. A point is the mean of the seeds, and its bar their standard
      deviation.
    figure: meteor

  p2-figure-4: &curves
    title: Qian et al. 2018, Figure 4
    caption: The text-only LSTM on validation, as the mean of the seeds.
    note: It starts where A2C leaves MLE. While the critic is warmed, the model does not change.
    spaces: [reinforcement]
    recipe: *text
    from_second_stage: true
    rows: *trainings
    columns:
      - {section: Sentence reward, label: En-De, pair: en-de, figure: valid_reward}
      - {section: Sentence reward, label: En-Fr, pair: en-fr, figure: valid_reward}
      - {section: Sentence reward, label: En-Cs, pair: en-cs, figure: valid_reward}
      - {section: Corpus BLEU, label: En-De, pair: en-de, figure: valid_bleu}
      - {section: Corpus BLEU, label: En-Fr, pair: en-fr, figure: valid_bleu}
      - {section: Corpus BLEU, label: En-Cs, pair: en-cs, figure: valid_bleu}

  p2-figure-5:
    <<: *curves
    title: Qian et al. 2018, Figure 5
    caption: The LSTM with the image on validation, as the mean of the seeds.
    recipe: *image
