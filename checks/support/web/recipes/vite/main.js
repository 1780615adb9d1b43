document.querySelector("p").textContent = "before";
import.meta.hot.accept();
