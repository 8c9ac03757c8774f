name: evaluate
title: Evaluation of a trained model
kind: evaluation
any_voc_year: true
