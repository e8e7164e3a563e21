# Event detection with no download: recordings mixed from generated sounds, and a small model.
name: detection_demo
task: detection
dataset: {name: synthetic, classes: [slow rising, slow falling, quick warbling]}
distractors: {name: synthetic, classes: [slow steady, quick steady]}
mixing: {minutes: 10, events_per_hour: 240}
split: {only: 1}
matrix:
  model: dw
  audio_length: 2
  target_false_alarms_per_hour: [10, 60]
recipe: {epochs: 120, batch_size: 16}
budgets:
  - class: quick warbling
    min_event_recall: 0.7
