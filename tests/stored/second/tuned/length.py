from mmt.scoring.sentence_metrics import SentenceMetric


class Length(SentenceMetric):
    def scores(self, sources, hypotheses, references):
        return [len(hypothesis) for hypothesis in hypotheses]
