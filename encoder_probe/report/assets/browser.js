"use strict";
// The question browsers. sections/vlm.py packs their data; every string goes in as text.
for (const root of document.querySelectorAll(".browser")) {
  const part = (selector) => root.querySelector(selector);
  const data = JSON.parse(part("script").textContent);
  const kind = part(".kind");
  const missed = part(".missed");
  const chosen = part(".question");
  const fill = (select, values) => select.replaceChildren(...[...values].map((value) => new Option(value, value)));

  const show = () => {
    const question = data.questions.find((each) => each.id === chosen.value);
    part("img").hidden = !question;
    if (question) part("img").src = data.images[question.image];
    part(".prompt").textContent = question?.prompt ?? "No question fits.";
    part(".truth").textContent = question?.truth ?? "";
    part("tbody").replaceChildren();
    for (const [model, reply, verdict, , reasoning] of question?.replies ?? []) {
      const row = part("tbody").insertRow();
      for (const text of [model, reply, verdict]) row.insertCell().textContent = text;
      if (reasoning) {
        const make = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
        const details = make("details", reasoning);
        details.prepend(make("summary", "Reasoning (not graded)"));
        row.cells[1].append(details);
      }
    }
  };
  const list = () => {
    const wasMissed = (question) => question.replies.some(([model, , , right]) => model === missed.value && !right);
    const fits = data.questions.filter((each) => each.kind === kind.value && (!missed.selectedIndex || wasMissed(each)));
    fill(chosen, fits.map((each) => each.id));
    show();
  };
  const step = (by) => () => {
    chosen.selectedIndex = (chosen.selectedIndex + by + chosen.length) % chosen.length;
    show();
  };

  fill(kind, new Set(data.questions.map((each) => each.kind)));
  fill(missed, ["(no filter)", ...new Set(data.questions.flatMap((each) => each.replies.map(([model]) => model)))]);
  kind.onchange = missed.onchange = list;
  chosen.onchange = show;
  part(".previous").onclick = step(-1);
  part(".next").onclick = step(1);
  list();
}
