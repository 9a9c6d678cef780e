"""The compiled stages of matching: anchors, candidates, transitions, Viterbi, path, timing."""
