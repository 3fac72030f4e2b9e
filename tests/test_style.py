import matplotlib
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from riskbook_lib import style


def test_lines_take_the_style_colours_in_turn():
    with matplotlib.rc_context():
        style.use()
        axes = Figure().subplots()
        drawn = [axes.plot([0, 1])[0].get_color() for _ in style.COLOURS]
    assert list(map(to_rgb, drawn)) == list(map(to_rgb, style.COLOURS))
    assert len(set(drawn)) == len(drawn)


def test_the_colours_have_their_names():
    names = ["BLUE", "ORANGE", "GREEN", "RED", "PURPLE", "SKY", "BLACK"]
    assert [getattr(style, name) for name in names] == style.COLOURS
    assert len(set(to_rgb(style.GREY))) == 1
