// navigator.clipboard does not exist on a server without HTTPS.
for (const button of document.querySelectorAll("button.copy")) {
  button.onclick = () => {
    getSelection().selectAllChildren(button.closest("section").querySelector("pre"));
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}
// In Airflow's frame, a link to one of its pages would open a second Airflow there. Its router opens the page instead.
for (const link of parent === window ? [] : document.querySelectorAll("a.airflow")) {
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    parent.history.pushState(null, "", link.href);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  };
}
