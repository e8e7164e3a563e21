# Other rooms and phones, and unknown sounds, with and without the acoustic augmentation.
name: robustness
dataset: [nbac, esc50]
matrix:
  model: [mn04, yamnet, tiny]
  augmentation: [default, acoustic]
  unknown:
    - none
    # The 37 classes of ESC-50 that are unrelated to NBAC's. The selection is model-labelled.
    - dataset:
        name: esc50
        classes:
          [airplane, brushing_teeth, can_opening, cat, chainsaw, chirping_birds, church_bells,
           clapping, clock_alarm, clock_tick, cow, crackling_fire, crickets, crow, crying_baby,
           door_wood_creaks, door_wood_knock, drinking_sipping, fireworks, footsteps, frog,
           glass_breaking, hand_saw, helicopter, hen, insects, keyboard_typing, mouse_click, pig,
           pouring_water, rooster, sea_waves, sheep, toilet_flush, vacuum_cleaner,
           washing_machine, water_drops]
exclude:
  - {dataset: nbac, unknown: none}
  - {dataset: esc50, unknown: esc50}
conditions: standard
budgets:
  - {where: {model: mn04, augmentation: default}, max_calibration_error: 0.03}
  - where: {dataset: nbac, model: mn04, augmentation: default}
    min_known_accepted_correct: 0.88
    max_unknown_accepted: 0.10
  - where: {dataset: nbac, model: mn04, augmentation: acoustic}
    min_accuracy: 0.93
    min_robust_accuracy: 0.87
