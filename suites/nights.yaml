# Sound event detection in five hours of nights, mixed from NBAC with unrelated ESC-50 sounds.
name: nights
task: detection
dataset: nbac
background: silence
distractors:
  name: esc50
  # The 37 classes that are unrelated to NBAC's. The selection is model-labelled.
  classes:
    [airplane, brushing_teeth, can_opening, cat, chainsaw, chirping_birds, church_bells, clapping,
     clock_alarm, clock_tick, cow, crackling_fire, crickets, crow, crying_baby, door_wood_creaks,
     door_wood_knock, drinking_sipping, fireworks, footsteps, frog, glass_breaking, hand_saw,
     helicopter, hen, insects, keyboard_typing, mouse_click, pig, pouring_water, rooster, sea_waves,
     sheep, toilet_flush, vacuum_cleaner, washing_machine, water_drops]
matrix:
  model: [mn04, yamnet, tiny]
  audio_length: [2, 1, 5]
  hop: [1, 0.5]
  method: [detector, classifier]
# The only row at 5 s is a clip classifier with plain softmax scores, for comparison.
recipe: {calibrate: false}
exclude:
  - {audio_length: 1, hop: 1}
  - {model: [yamnet, tiny], audio_length: 2, hop: 0.5}
  - {method: detector, audio_length: 5}
  - {method: classifier, model: [yamnet, tiny]}
  - {method: classifier, audio_length: [1, 2]}
budgets:
  - where: {model: mn04, hop: 1}
    min_event_f1: 0.85
  - where: {model: mn04, hop: 1}
    class: train
    max_false_alarms_per_hour: 1
