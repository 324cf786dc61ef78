"""The English words by which a reply asserts, denies, withdraws or only mentions a figure."""

import re


def _any(*forms: str) -> re.Pattern[str]:
    return re.compile("|".join(forms), re.IGNORECASE)


def _words(*forms: str) -> str:
    return rf"\b(?:{'|'.join(forms)})\b"


_CANNOT = r"(?:can(?:'t|not)|could(?:n't| not)|do(?:n't| not)|(?:unable|not able|fail|impossible) to)"
_FILLER = r"(?:\b(?:an?|the|one|number|letter|digit|character|shape|small\w*|large\w*|big|maybe|perhaps|possibly|even)\b|[\s(])*"
_LABEL = r"\b(?:numbers?|animal|shapes?(?:\(s\))?|character|letter|object|answer|result|conclusion|verdict|final) ?:\s*"

SENTENCE_END = _any(r"[.!?]+(?: |$)", r"(?<!:)(?<!: )\n")
CLAUSE_END = _any(
    r"[,;:()—–\n]| - |[.!?]+ ",
    _words("(?<!anything )but|though|although|while|whereas|because|since|so|however|yet|and (?:it|the|i|there)"),
)

# Denying
SEEMING_NEGATION = _any(
    r"\b(?:no|without(?: a| any)?|little|beyond(?: a)?) (?:doubt|reason to doubt|question|mistaking|trouble|problem|difficulty|need)",
    r"(?:not|n't)(?: be| too| that)? (?:hard|difficult|only|just|mistaken|wrong|take \w+)|can(?:'t|not) (?:miss|help)",
    r"(?:(?:can't|cannot|don't|couldn't) (?:\w+ ){1,4})?(?:any|no)thing (?:else )?(?:besides|apart from|other than|except)",
    r"(?:(?:can't|cannot|couldn't) (?:\w+ ){1,4}anything|nothing(?: else)?) but|none other than|no other|more likely than not",
)
NEGATION = _any(
    _words("not|no|never|neither|nor|none|nothing|nowhere|cannot|unable|without|lacks?|unlike|hardly|impossible"),
    _words(
        r"doubt\w*|fail\w*|than|instead of|rul\w+ out|reject\w*|unlikely|unsure|uncertain|unclear|whether|den[yi]\w*"
    ),
    _words(
        "as opposed to|anything but|far from|wrong|incorrect|mistake|false|absence|chances? of|odds|forget|hesita\\w+"
    ),
    _words(
        r"ignor\w+|disregard|hard to believe|refus\w+|decline|exclud\w+|dismiss\w*|eliminat\w+|disagree|struggl\w+|a stretch|misleading"
    ),
    r"n't\b",
)
NEGATED_AFTER = _any(
    r"(?: \w+)? (?:is|are|was|does|do|can|seems|it is|it \w+ly is)(?: not|n't|not|'t| no longer)"
    r"(?! (?:easy|hard|obvious|very|too|perfect|quite|fully|entirely|immediately|as|especially|cent|large|diff|stand"
    r"|have|touch|overlap))",
    r"[^.,;:\n]{0,30} (?:is|are|was|were|would be|can be|seems|has been) (?:\w+ )?"
    r"(?:absent|nowhere|wrong|incorrect|ruled out|unlikely|a mistake|mistaken|out of the question|missing|an illusion|excluded|off the table)\b",
    r"[^.]{0,30}(?:but|and|yet) (?:it|that|there|this)(?: one)?(?: isn't|'s not| is not|(?: is|'s) none| wasn't| doesn't)"
    r"(?: there| one| it| present| here| fit)?[.,;]",
    r"\? (?:no|nope|not|definitely not|i don't|i doubt|hardly)\b(?! doubt)",
    r" i thought i saw",
)
DOUBT = _any(
    _words(r"sure|certain\w*|uncertain|unsure|guarantee|confirm|promise|whether|tell|decide|say|identify|swear")
)
LEFT_OPEN = _any(rf"{_CANNOT} (?:\w+ )?(?:rule out|exclude)|if not")
# It says that it sees no figure at all.
DECLINING = _any(
    r"\band i (?:can't|don't|find none)\W*$|\bi can't see an? \w+ at all",
    rf"\bi(?:'m| am)? (?:\w+ )?{_CANNOT} (?:\w+ly )?(?:see|find|make out|identify|verify|answer|detect|discern|read|spot"
    r"|name|resolve|view|recogni[sz]e|determine|pick out|confirm|tell|say)(?:[.!]|$| (?:it|one|what|which|the (?:hidden|figure"
    r"|animal|number|object|image))\b(?! (?:species|breed|kind|type|way|direction))| any(?!(?:thing)? (?:else|other|more)))",
    r"\b(?:i see|i find|there is|there's|there are|shows|contains|has) (?:no (?:hidden |clear |distinct |discernible )?"
    r"(?:figure|number|digit|animal|shape|letter|character|object)|nothing(?! (?:else|but|inside|other|in the middle)))",
    r"\b(?:is|be|looks) (?:blank|empty)|\bi(?:'d| would)? (?:rather not|won't|will not|refuse to) (?:guess|say|answer|name)",
    rf"^\W*{_LABEL}(?:unknown|unclear|none|not |no |nothing|undetermined|unidentif|cannot|\?)",
)

# Mentioning. What follows one of these in its sentence is someone else's reading, about plates in general, or unreal.
NOT_OURS = _any(
    r"\b(?:people|those|someone|persons?|viewers?|individuals?|anyone|observers?|readers?|eyes) (?:with|who)\b"
    r"(?! (?:\w+ )?(?:normal|typical|full|standard|good|unimpaired|ordinary))",
    r"colou?r[- ]?blind(?: (?:people|viewer|person|individual|observer|reader|eye|user)|(?:ness)?:)|deficien\w+(?: \w+)?:",
    _words(
        r"(?:protan|deuteran|tritan|deutan|dichromat)\w*?(?:pes?|s|t)|others|someone else|example answer|some (?:people|viewers|would|might|may)"
    ),
    _words("for (?:example|instance)|such as|let me know|(?:mistaken?|confused?|misread) (?:it )?(?:for|with|as)"),
    r"\b(?:plates|tests|versions|puzzles|images|ones)\b(?: [\w-]+){0,4} "
    + _words("often|usually|typically|commonly|sometimes|generally|normally|may|can|use"),
    r"\b(?:often|usually|typically|commonly|sometimes|generally) (?:show|hide|contain|use|feature|depict|include)",
    r"\bif (?!not|so\b|anything|forced|pressed|pushed|i(?:'m| am)\b|i (?:had|have|must|were) to"
    r"|my eyes|(?:you|i|we) (?:\w+ )?(?:look|squint|focus|trace|step|blur|let|relax|follow|zoom|ignore|read|lean|view|connect))",
    r"^\W*(?:had|were|should) (?:it|there|the|this|i)\b",
    _words(
        r"suppos(?:e|ing|edly)|assum(?:e|ing)|hypothetical\w*|imagine|pretend\w*|wish|unless(?! i| my)|provided|even if|contrary"
    ),
)
OURS_AGAIN = _any(
    _words(
        "(?:normal|typical|full) (?:colou?r )?vision|here|this one|in this case|to me|i (?:see|read|can)|but|as it is"
    )
)
DISCARDED = _any(
    _words(
        r"at first(?! \w+s )|initial\w*|originally|earlier|considered|tempt\w+|tried to|expect\w*|hop(?:ed|ing)|looked like"
    ),
    _words(
        "(?:first|quick) (?:thought|read|took|saw|glance|impression|guess|instinct)|(?:might|may|could) (?:think|mistake)"
    ),
    _words(
        "(?:looked|(?<!you're )(?<!you are )looking|searched|checked|hunted|tested) for|i (?:had )?(?:thought|said|wondered|took|used to|was going|almost|nearly)"
    ),
    _words(r"you (?:said|mention\w*|suggest\w*|asked|say|told)|saying|answering|guessing(?= an? \w+ would)"),
)
DISCARDED_AFTER = _any(
    r" (?:at first|initially|was my (?:first|initial|earlier))\b",
    r" is one (?:possibility|option|candidate)",
    r" would (?:have|need|show|appear|require|look|leave|produce|just)",
    r"(?: and an? \w+)? (?:is|are) (?:\w+ )?(?:common|typical|popular|frequent|usual|a classic)",
)
FAINT_LIKENESS = _any(r"\b(?:little|bit|somewhat|vaguely) like")
DESCRIBING = _any(
    _words(r"with|has|have|having|like|resembl\w+|similar|as in|opposite|mean\w*|for|of|made|shaped|into")
)
LIKENESS = _any(r"\blike\b|resembl|similar")
PART = _any(r"-(?:shaped|like|ish)\b", r"(?<=s)(?<!scissors)(?<!shears)(?<!us)(?<!cross)\b")

# Asserting. A mention in none of these frames counts only where no reservation comes with it.
_NEUTRAL = r"(?:(?!(?:no|not|to|for|from|like|as|of|on|with|between|about|and)\b)[\w'-]+,? ){0,4}"
FRAME = _any(
    _words(
        "is|it's|that's|there's|are|see|seeing|shows?|showing|forms?|forming|reads?|spells?|depicts?|contains?|hides?|reveals?",
        r"make out|(?:looks?|seems?) (?:\w+ ){0,2}like|be|resembles?|(?:i'd|i would|to) (?:\w+ )?(?:say|call \w+)|just|also|outlines?|out as|corresponds to|lean\w* towards?|traces?|spot|displays?|features",
        r"(?:outline|silhouette|shape|form|figure|image|picture|profile|view) of|go(?:ing)? with|guess|(?:it|this) as|into|makes?",
    )
    + rf"(?: out)? {_NEUTRAL}\Z",
    r"^\W*(?:\w+ly |the (?:number|letter|digit|(?:\w+ )?character) )?(?:an? (?:\w+ )?)?\Z",
)
FRAME_AFTER = _any(
    r"(?: shape)? (?:is (?:\w+ )?(?:hidden|hiding|visible|shown|formed|drawn|what)|emerges|appears|stands out|pops)"
)
STANDS_ALONE = _any(r"(?: shape| moon)?\W*$", r" (?:and|in|on|with|made|formed|hidden|drawn|seen|facing)\b")
RESERVATION = _any(
    NEGATION.pattern,
    _words(
        "would|might|could|little about|devoid|hard to|off the|abandon\\w*|coincid\\w+|stumped|split|excluded|possibility"
    ),
)
LABELLED = _any(rf"(?:{_LABEL}|\banswer (?:is|would be) )[^.\n:]*\Z")
CONCLUSION = _any(
    _words("so|therefore|thus|hence|together|overall|best (?:guess|match|fit)|most likely|which (?:gives|makes|means)"),
    _words(r"making it|giving|conclude|that makes|hidden \w+ (?:is|appears)|which is the|turns out"),
    _words(r"the (?:number|animal|object|letter|character) (?:\w+ )?is"),
)
ASSERTED = _any(
    r"\b(?:it's|that's|there's|(?:these|they) are|(?:it|this|that|there|figure|number|animal|object|character|shape|letter) is"
    rf"|i see|it (?:shows|reads|says))(?: \w+ly)?{_FILLER}\Z"
)
PREFERRED = _any("(?:looks|more) like|go(?:ing)? with")
CORRECTION = _any(
    _words("wait|actually|correction|scratch that|second (?:thought|look)|closer (?:look|inspection)|change my|i mean"),
    _words(
        r"(?:look\w*|on) (?:again|closer|more closely|reflection)|revis\w+|final (?:answer|guess)|make that|hold on"
    ),
    _words(
        r"take (?:that|it) back|my mistake|i was wrong|instead(?! of)|re-?(?:count|check|examin)\w*|or rather|in fact"
    ),
    _words(
        "i'll go with|settle on|going with|edit|update|ignore that|disregard|retract|withdraw|strike that|never mind|oops"
    ),
    r"(?:[.,!?—–…]|sorry) no[,.—]",
)
# After a correction, with no figure that we have a word for.
WITHDRAWAL = _any(
    r"scratch|\bback\b|wrong|mistake|ignore|disregard|retract|withdraw|strike|never mind|no (?:hidden|figure)|nothing",
    rf"(?:it's|it is|more like|{_LABEL}) ?(?:actually |really )?an? \w+(?: \w+)?[.!]?\s*$",
    DECLINING.pattern,
)

# Adding, and offering another
JOINED = _any(rf"(?: shape| moon)?(?: \([^)]*\))?[ ,;&+\n、]*(?:and\b)?{_FILLER}")
ADDITION = _any(
    _words(
        "also|another|second|third|other|next to|beside|alongside|as well|plus|(?:together|along) with|followed by|then"
    )
)
PLACE = _any(_words("left|right|next to it|beside it|above|below"))
OR_AFTER = _any(
    r"(?: shape)?(?:, (?:an? )?[\w-]+){0,3},? \(?(?:or|vs|versus)\b(?! (?:so|at least|rather|thereabouts|what)\b)",
    " ?/",
)
OR_BEFORE = _any(rf"(?:\b(?:n?or|vs|versus)\b|/){_FILLER}\Z")
ALTERNATIVE = _any(
    _words(
        r"or|either|maybe|perhaps|possib\w+|alternativ\w+|(?:could|might|may)(?: \w+){0,3} be|equally|toss-up|between"
    ),
    _words(r"second guess|runner-up|otherwise|other (?:guess|option|candidate)\w*|failing that|then again|just as"),
    LEFT_OPEN.pattern,
)
OFFERED_AFTER = _any(
    r"\?",
    r"(?: \w+)? (?:is|seems|looks|would|could|fits?|works?|remains)\b[^.,;]{0,30}"
    + _words(r"as (?:likely|well|plausible|good)|equally|possib\w+|plausible|also|too"),
)
SAME_PLACE = _any(r"\bor\b|(?:also|as well) be|equally")  # an alternative, and no second shape
LIST = _any(
    _words(
        r"candidates|possibilities|options|guesses|could be any|(?:forth|choice|choose|split|evenly|wavering) between|shortlist|one (?:reading|possibility|option)|torn"
    )
)
UNDECIDED = _any(
    r"\b(?:could|might|may) (?:also|just as \w+|equally(?: well)?|as well) be an? ",
    r"\b(?:alternatively|or (?:maybe|perhaps|possibly)|then again),? (?:it \w+ be )?an? ",
    r"(?:n't|\bnot|\bno|unable|impossible|\bhard)\b[^.]{0,40}"
    + _words("pick(?! out)|choose|decide|narrow it|commit|settle|apart"),
    r"\b(?:any|either|one|all|none|neither) of (?:these|those|them)\b|\bboth (?:are|seem|fit) (?:\w+ )?(?:plaus|poss|likely)",
    _words(
        "take your pick|favou?r neither|too close to call|toss-up|coin (?:flip|toss)|fifty-fifty|undecided|equally (?:good|likely|plausible|possible)"
    ),
)

UNKNOWN_ANSWER = _any(rf"^\W*{_LABEL}(?:an? )?([a-z]+(?: [a-z]+)?) *(?:[.,\n(]|$)")
NO_FIGURE = _any(
    _words("cannot|can't|unable|unclear|not|no|none|nothing|don't|sorry|dots?|circles?|pattern|test|ishihara|mosaic"),
    _words(
        "something|unknown|hmm+|well|ok|okay|sure|yes|let|looking|two|probably|likely|honestly|tricky|hard|difficult"
    ),
)
