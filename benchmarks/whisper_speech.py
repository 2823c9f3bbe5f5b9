"""A synthetic speech set: model-written sentences with rare names, and controls, spoken by espeak-ng."""

import io
import subprocess
from itertools import cycle
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import resample_poly

SAMPLE_RATE_HZ = 16_000

# Each group's sentence frames, and its names.
_GROUPS = {
    (
        "The train to {} leaves early in the morning.",
        "We spent the whole summer near {} with friends.",
        "Please send the parcel to our office in {}.",
        "Heavy rain is expected around {} this evening.",
        "She moved to {} after finishing school.",
    ): "Ouagadougou, Tegucigalpa, Antananarivo, Bydgoszcz, Thiruvananthapuram, Nouakchott, Ashgabat, "
    "Paramaribo, Kirkcudbright, Llandudno, Coimbatore, Yamoussoukro, Bujumbura, Podgorica, Trondheim, "
    "Maracaibo, Fukuoka, Zanzibar, Kalamazoo, Wollongong, Saskatoon, Okeechobee, Aberystwyth, Cochabamba, "
    "Pondicherry, Samarkand, Timisoara, Valparaiso, Rovaniemi, Bloemfontein, Puerto Varas, Banja Luka, "
    "Kota Kinabalu, Dire Dawa, Nizhny Tagil, Moose Jaw, Port Hedland, Veliko Tarnovo, Novi Pazar, "
    "Santa Tecla",
    (
        "I have a meeting with {} after lunch.",
        "Could you ask {} to call me back?",
        "The report was written by {} last week.",
        "Tell {} that the order has arrived.",
        "Our new manager is {} from the sales team.",
    ): "Okonkwo, Kowalczyk, Venkataraman, Papadakis, Yamamoto, Abernathy, Castellanos, Oyelaran, Lindqvist, "
    "Thibodeaux, Nakagawa, Balasubramanian, Dombrowski, Featherstone, Gunawardena, Hovhannisyan, Iwasaki, "
    "Jankowski, Kuznetsova, Mbatha, Nikolaidis, Obuya, Pellegrino, Quintanilla, Rasmussen, Szymanski, "
    "Tchaikovsky, Umarov, Vanderhoeven, Zielinski",
    (
        "The doctor prescribed {} for two weeks.",
        "Do not take {} on an empty stomach.",
        "The patient stopped using {} last month.",
        "We need to order more {} for the clinic.",
        "Is {} safe for young children?",
    ): "atorvastatin, levothyroxine, metoprolol, omeprazole, amlodipine, gabapentin, sertraline, "
    "montelukast, rosuvastatin, escitalopram, pantoprazole, furosemide, clopidogrel, tamsulosin, meloxicam, "
    "carvedilol, duloxetine, venlafaxine, allopurinol, azithromycin, lamotrigine, apixaban, quetiapine, "
    "spironolactone, famotidine, ondansetron, valacyclovir, finasteride, celecoxib, mirtazapine",
}

# Some open like a name (sample, metal, feather, pond), to tempt a false hit.
_CONTROLS = """\
The train to the coast leaves early in the morning.
We spent the whole summer at home with friends.
Please send the parcel to our office by Friday.
Heavy rain is expected around midnight.
I have a meeting with the bank after lunch.
Could you ask your brother to call me back?
The doctor prescribed rest for two weeks.
We need to order more paper for the clinic.
The feather landed on a stone by the river.
There is a cherry tree beside the pond.
Take a sample of the water and label it.
The metal pole fell over in the storm.
He carved a little boat out of wood.
The port was closed because of the fog.
A mouse ran under the kitchen door.
The castle stands on a hill above the town.
A famous painter lived in this house.
The final stage of the race starts at noon.
They celebrate the harvest every autumn.
The lamb is sleeping next to its mother.
Turn left at the second traffic light.
My sister bought a new pair of shoes.
The library is open until late on Mondays.
Put the milk back in the fridge.
Our flight was delayed by several hours.
The children are playing in the garden.
Remember to water the plants tomorrow.
This soup needs a little more salt.
The battery in my phone is almost empty.
She reads the news on the bus every day.
Nobody knew the answer to the last question.
The bridge will be repaired next spring.
I would like a table for four people.
The film was much longer than we expected.
Close the window before you go to bed.
A quiet street is a good place to live.
The teacher gave us a lot of homework.
He forgot his keys at the station.
The price of bread has gone up again.
We walked along the beach until sunset.""".splitlines()

_VOICES = ("en-us", "en-gb", "en-us+f3")


class Utterance(NamedTuple):
    text: str
    name: str | None
    voice: str


def names() -> list[str]:
    return [name for group in _GROUPS.values() for name in group.split(", ")]


def speech_set() -> list[Utterance]:
    """40 sentences with a name, which is about as many names as a prompt holds, and 40 without.

    Two names in five are spoken. The others are there to be listed and not heard.
    """
    spoken: list[tuple[str, str | None]] = []
    for frames, group in _GROUPS.items():
        chosen = [name for index, name in enumerate(group.split(", ")) if index % 5 in (1, 3)]
        spoken += [(frame.format(name), name) for frame, name in zip(cycle(frames), chosen)]
    spoken += [(text, None) for text in _CONTROLS]
    return [Utterance(text, name, voice) for (text, name), voice in zip(spoken, cycle(_VOICES))]


def speak(utterance: Utterance) -> np.ndarray:
    """Mono samples at `SAMPLE_RATE_HZ`."""
    command = ["espeak-ng", "-v", utterance.voice, "-s", "145", "--stdout", utterance.text]
    wave = subprocess.run(command, check=True, capture_output=True).stdout
    samples, rate_hz = soundfile.read(io.BytesIO(wave), dtype="float32")
    return resample_poly(samples, SAMPLE_RATE_HZ, rate_hz)
