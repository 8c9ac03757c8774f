name: proposals
title: Quality of the proposals
kind: proposals
any_voc_year: true
published:
  split: VOC2012 val, as the authors of MCG measured it
  rows:
    - {method: CPMC, proposal_count: 148, mean_best_iou: 0.619, recall: 0.685}
    - {method: MCG, proposal_count: 150, mean_best_iou: 0.663, recall: 0.733}
