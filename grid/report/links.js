// MLflow shows this page in a sandboxed frame. There a link within the page leads nowhere, and a
// download is blocked. So the page scrolls itself, and shows a text file for copying.

// A button leads to the element that has its place as an id, or else to the first of that class.
for (const button of document.querySelectorAll("[data-jump]")) {
  const place = button.dataset.jump;
  button.onclick = () => (document.getElementById(place) ?? document.querySelector(`.${place}`)).scrollIntoView();
}

// Shows the text of a download in a dialog, already selected.
function showForCopying(link, dialog) {
  const encoded = link.href.split(",")[1];
  const bytes = Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0));
  const textArea = dialog.querySelector("textarea");
  textArea.value = new TextDecoder().decode(bytes);
  dialog.querySelector("p").textContent = `${link.download}, to copy. It is also a file beside this report.`;
  dialog.showModal();
  textArea.select();
}

const isInFrame = window.self !== window.top;
if (isInFrame) {
  const dialog = document.getElementById("file");
  dialog.querySelector("button").onclick = () => dialog.close();
  for (const link of document.querySelectorAll("a[download]")) {
    if (link.download.endsWith(".pdf")) {
      link.remove(); // A PDF cannot be copied as text.
      continue;
    }
    link.onclick = (event) => {
      event.preventDefault();
      showForCopying(link, dialog);
    };
  }
}
