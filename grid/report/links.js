// MLflow shows this page in a sandboxed frame. There a link within the page leads nowhere, and a
// download is blocked. So the page scrolls itself, and shows a text file for copying.
for (const button of document.querySelectorAll("[data-jump]")) {
  button.onclick = () => document.getElementById(button.dataset.jump).scrollIntoView();
}

if (window.self !== window.top) {
  const dialog = document.getElementById("file");
  dialog.querySelector("button").onclick = () => dialog.close();
  for (const link of document.querySelectorAll("a[download]")) {
    if (link.download.endsWith(".pdf")) {
      link.remove();
      continue;
    }
    link.onclick = (event) => {
      event.preventDefault();
      const bytes = Uint8Array.from(atob(link.href.split(",")[1]), (sign) => sign.charCodeAt(0));
      const text = dialog.querySelector("textarea");
      dialog.querySelector("p").textContent = `${link.download}, to copy. It is also a file beside this report.`;
      text.value = new TextDecoder().decode(bytes);
      dialog.showModal();
      text.select();
    };
  }
}
