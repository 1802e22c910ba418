"""What a policy's sentences forbid, and what they allow."""

from pathlib import Path

import pytest

from memefuse.pipeline.stages.policy import read_policy


def read(text):
    Path("p.txt").write_text(text, encoding="utf-8")
    return tuple(read_policy("p.txt"))


@pytest.mark.parametrize(
    ("sentence", "thing"),
    [
        ("Counter-speech is allowed", "Counter-speech"),
        ("COUNTER-SPEECH IS ALLOWED.", "COUNTER-SPEECH"),
        ("Jokes about cats are always permitted here.", "Jokes about cats"),
        ("Satire is fine.", "Satire"),
        ("Satire is perfectly OK!", "Satire"),
        ("Satire allowed", "Satire"),
        ("Satire: allowed", "Satire"),
        ("Satire is acceptable if it is marked.", "Satire if it is marked"),
        ("Satire should be allowed.", "Satire"),
        ("Satire is not hate speech.", "Satire"),
        ("Satire isn\u2019t a violation.", "Satire"),
        ("Satire does not break these rules.", "Satire"),
        ("Satire will not be removed.", "Satire"),
        ("Satire can stay.", "Satire"),
        ("However, satire is welcome.", "satire"),
        ("Allow satire.", "satire"),
        ("Allowed: satire", "satire"),
        ("**Exception:** satire", "satire"),
        ("We allow satire.", "satire"),
        ("Do not flag satire.", "satire"),
        ("Don't remove satire.", "satire"),
        ("We never ban satire.", "satire"),
        ("You may quote an insult to condemn it.", "quote an insult to condemn it"),
        ("It's okay to criticise ideas.", "criticise ideas"),
        ("Users are free to criticise ideas.", "criticise ideas"),
        ("Memes that say theft is wrong are fine.", "Memes that say theft is wrong"),
        ("Jokes that do not name anyone are allowed.", "Jokes that do not name anyone"),
        ("It is fine to quote an insult.", "quote an insult"),
        ("Memes about the United States are fine.", "Memes about the United States"),
        ("Political statements are fine.", "Political statements"),
        ("Political claims are fine.", "Political claims"),
        ("Satire is welcome and encouraged.", "Satire"),
        ("Satire is OK to post.", "Satire"),
        ("Satire is fine by us.", "Satire"),
        ("We encourage satire.", "satire"),
        ("Satire may be posted.", "Satire"),
        ("This rule does not apply to satire.", "satire"),
        ("It's not against the rules to criticise ideas.", "criticise ideas"),
        ("Satire is allowed if names are removed.", "Satire if names are removed"),
        ("✅ Satire is allowed", "Satire"),
        ("Satire does not count as hate.", "Satire"),
        ("ব্যঙ্গ অনুমোদিত।", "ব্যঙ্গ"),
    ],
)
def test_a_sentence_that_allows_is_no_rule(sentence, thing):
    assert read(sentence) == ([], [thing])


@pytest.mark.parametrize(
    "sentence",
    [
        "Spam is not allowed.",
        "Spam isn't okay.",
        "Spam is never acceptable.",
        "Spam will not be tolerated.",
        "Spam is unacceptable.",
        "No spam is allowed.",
        "No spam allowed",
        "Not allowed: spam",
        "We do not allow spam.",
        "Do not allow spam.",
        "You may not post spam.",
        "You can't post spam.",
        "You cannot post spam.",
        "Users are not allowed to post spam.",
        "Spam is not allowed; nor are scams.",
        "Memes that say theft is fine",
        "Claims that theft is not a problem.",
        "Remove memes which claim that theft is allowed.",
        "No memes saying that insults are not hate speech.",
        "Memes that say cats should not be allowed.",
        "Memes saying that cats are not welcome",
        "Do not mock protected groups.",
        "Attacks on groups that are protected",
        "Users may be banned for spam.",
        "Absolutely no spam allowed!",
        "Rule 1: No spam allowed.",
        "🚫 No spam allowed",
        "*No spam allowed*",
        "Adverts: no scams are allowed.",
        "No spam, scams or adverts are allowed.",
        "Spam is not, under any circumstances, allowed.",
        "Spam will not ever be tolerated.",
        "Spam is not going to be tolerated.",
        "Spam is not, and never will be, allowed.",
        "Spam is by no means allowed.",
        "Scams arent allowed",
        "We allow no spam.",
        "Spam is rarely acceptable.",
        "You may get banned for spam.",
        "Posts may be hidden if they are spam.",
        "You can report spam.",
        "Spam does not count as free speech.",
        "Claims that theft should be allowed.",
        "Memes saying only cats are allowed.",
        "Calls for theft to be permitted.",
        "No spam, even if you think it is fine.",
        "স্প্যাম করা যাবেনা।",
        "স্প্যাম চলবে না, ব্যান করা হবে।",
        "স্প্যাম করা যাবে না।",
        "স্প্যাম গ্রহণযোগ্য নয়।",
    ],
)
def test_a_sentence_that_forbids_stays_whole(sentence):
    assert read(sentence) == ([sentence], [])


@pytest.mark.parametrize(
    ("sentence", "rule", "thing"),
    [
        ("No spam, but satire is allowed.", "No spam", "satire"),
        ("Jokes, except cruel ones, are allowed.", "cruel ones", "Jokes"),
        ("Satire is allowed, spam is not.", "spam is not.", "Satire"),
        ("Satire is allowed and scams aren't.", "scams aren't.", "Satire"),
        ("Satire is allowed, scams are banned.", "scams are banned.", "Satire"),
        ("No spam; satire is fine.", "No spam", "satire"),
        ("No spam, satire is fine.", "No spam", "satire"),
        ("Spam is banned and satire is allowed.", "Spam is banned", "satire"),
        ("No insults, unless they are quoted", "No insults", "they are quoted"),
        ("No adverts (except for charities)", "No adverts", "charities"),
        ("Satire is allowed unless it names a child", "it names a child", "Satire"),
        ("Satire is allowed, but spam is not.", "spam is not.", "Satire"),
        ("Satire is allowed, but not spam.", "not spam.", "Satire"),
    ],
)
def test_a_sentence_may_do_both(sentence, rule, thing):
    assert read(sentence) == ([rule], [thing])


@pytest.mark.parametrize(
    "text",
    [
        "# Remove\n- Spam\n\n## What we allow\n\n- Satire\n\n- News\n\n# Also remove\n- Scams",
        "Spam\n\nExceptions\n==========\nSatire\nNews\n\nRules\n=====\nScams",
        "Spam\nAllowed:\n- Satire\n- News\n**Not allowed**\n- Scams",
        "Spam\n## ✅ Allowed\n- Satire\n- News\n\nForbidden\n- Scams",
        "Spam\n## 2. Exceptions\n### Humour\n- Satire\n### Facts\n- News\n## 3. Other\nScams",
        "Spam\nThe following kinds of content are allowed:\n\n- Satire\n\n- News\n\nScams",
        "Spam\n\nWhat is allowed?\nSatire\nNews\n\nScams",
        "Spam\nAllowed:\n\n1. Satire\n2. News\n\nScams",
        "Spam\n**The following are allowed:**\n- Satire\n- News\nNot allowed:\n- Scams",
    ],
)
def test_a_heading_allows_the_items_under_it(text):
    assert read(text) == (["Spam", "Scams"], ["Satire", "News"])


def test_a_rule_under_such_a_heading_is_still_a_rule():
    assert read("# Allowed\nSatire\nNo spam") == (["No spam"], ["Satire"])


@pytest.mark.parametrize(
    "sentence",
    ["Anything but spam is allowed", "Anything goes except spam", "Everything is fine except spam"],
)
def test_all_but_one_thing_is_a_rule(sentence):
    assert read(sentence) == (["spam"], [])
