# NBAC's classes, each with its AudioSet labels. Model-labelled: a language model chose them by
# their names, without listening or scoring. The label names are from the AudioSet ontology
# (Gemmeke et al., Google, CC BY-SA 4.0). AudioSet has no label for movement in bed, so that class
# is approximate.
bed movement: [Rustle, Rub, Creak, Shuffle, "Crumpling, crinkling"]
coughing: [Cough, Throat clearing]
dog bark: [Dog, Bark, Bow-wow, Yip]
loud breathing: [Breathing, Wheeze, Gasp, Pant, Sigh]
rain: [Rain, Raindrop, Rain on surface]
silence: [Silence]
siren: [Siren, Civil defense siren, Police car (siren), Ambulance (siren), "Fire engine, fire truck (siren)"]
sneezing: [Sneeze]
snoring: [Snoring]
talking: [Speech, Conversation, "Narration, monologue", "Child speech, kid speaking", Whispering]
traffic: ["Traffic noise, roadway noise", Motor vehicle (road), Car, Car passing by, Truck, Bus, Motorcycle]
train: [Train, Rail transport, "Railroad car, train wagon", Train horn, Train whistle, Train wheels squealing, "Subway, metro, underground"]
wind: [Wind, Wind noise (microphone), Rustling leaves]
