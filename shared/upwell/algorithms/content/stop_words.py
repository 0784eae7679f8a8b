"""Words that say little of what a text is about.

Rarity discounts them in any language once a catalogue is large; this list does it in a small one.
"""

_BY_LANGUAGE = {
    "English": "a about after all also an and any are as at be been but by can for from had has "
    "have he her his how if in into is it its more no not of on or our out she so than that the "
    "their them then there these they this to up was we were what when which who will "
    "with you your",
    "French": "au aux avec ce dans de des du elle en est et il la le les ne pas pour que qui "
    "sur une",
    "German": "auf aus bei das dem den der die ein eine für im ist mit nicht sich und von zu",
    "Spanish": "al como con del el las los para por se una",
    "Portuguese": "com da do dos em na não uma",
}
STOP_WORDS = frozenset(" ".join(_BY_LANGUAGE.values()).split())
