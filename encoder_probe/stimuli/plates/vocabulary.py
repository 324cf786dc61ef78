"""What a plate can show, and the words for it."""

import string

COUNTS = {"number": 2680, "animal": 770, "shape": 750, "character": 600, "object": 650}
DEFAULT_SIZE = sum(COUNTS.values())


def _table(text: str) -> dict[str, list[str]]:
    """Read groups of synonyms, each ended by a semicolon or a new line. A group's first word is the answer."""
    groups = [group.split() for group in text.replace("\n", ";").split(";")]
    return {words[0]: words for words in groups if words}


ANIMALS = _table("""cat kitten kitty feline; dog puppy pup hound canine doggy; horse pony stallion mare foal
    fish goldfish; frog toad bullfrog; bird crow raven dove pigeon songbird sparrow; cow cattle bull ox calf
    hippo hippopotamus; spider tarantula; shrimp prawn; dragon wyvern""")
OBJECTS = _table("""umbrella parasol brolly; key; car automobile sedan hatchback
    plane airplane aeroplane aircraft jet airliner; house home cottage; anchor; bell handbell; scissors shears
    hammer mallet; guitar; cup mug teacup; chair armchair; rocket spaceship rocketship spacecraft; truck lorry
    shirt tshirt tee; boat sailboat ship yacht; crown; bottle""")
SHAPES = _table("circle disc disk; square; triangle; star; heart; diamond rhombus; hexagon; pentagon; crescent moon")
# I and O are left out: without a hint they could not be told from 1 and 0.
LETTERS = [letter for letter in string.ascii_uppercase if letter not in "IO"]
HANZI = list("十人大口日山土王中木工田上下天三")

# Never shown, but common guesses. Knowing them lets the judge tell a list of guesses from one answer.
OTHER_GUESSES = {
    "animal": _table("""rabbit bunny; butterfly; elephant; lion; tiger; bear; duck; chicken rooster hen; pig; sheep
        goat; deer; fox; wolf; mouse rat; snake; turtle tortoise; whale; dolphin; shark; monkey; giraffe; zebra; owl
        bee; ant; crab; octopus; camel; squirrel; penguin; dinosaur; rhino rhinoceros; panda; lizard; ladybug
        seahorse; lobster; kangaroo; donkey; scorpion; bat; eagle; crocodile alligator; jellyfish; dragonfly"""),
    "object": _table("""tree; flower; ball; apple; mushroom; clock; hat; shoe; book; table; lamp; phone; bicycle bike
        balloon; pizza; globe; wheel; vase; leaf; bus; train; knife; spoon; candy; cake
        axe; violin; tent; helicopter; van; jar; trophy"""),
    "shape": _table("""rectangle; oval ellipse; octagon; cross; arrow; trapezoid; sphere; spiral; cube; semicircle
        heptagon; parallelogram"""),
}
