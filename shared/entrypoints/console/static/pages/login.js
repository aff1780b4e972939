// Login form, which main.js shows after a 401 response.

import { callApi, clearAdminKey, setAdminKey } from "../lib/api.js";
import { useAsyncAction } from "../lib/hooks.js";
import { ErrorNotice, createSubmitHandler } from "../ui/components.js";
import { html } from "../ui/html.js";

/** The form for the admin key. The key remains stored, and `onLogin` is called, only if the server accepts it. */
export function LoginForm({ onLogin }) {
  const login = useAsyncAction(async ({ target: form }) => {
    setAdminKey(form.elements.key.value.trim());
    try {
      await callApi("GET", ["info"]);
    } catch (error) {
      clearAdminKey();
      throw error;
    }
    onLogin();
  });
  return html`
    <form class="stack" onSubmit=${createSubmitHandler(login.run)}>
      <div class="field">
        <label for="key">Admin key</label>
        <input id="key" name="key" type="password" required autofocus autocomplete="current-password"
          aria-describedby="key-hint" />
        <p class="hint" id="key-hint">The value of the setting ADMIN_KEY. It is stored until you close this tab.</p>
      </div>
      <${ErrorNotice} error=${login.error} />
      <div class="buttons"><button class="primary" aria-busy=${login.isPending}>Log in</button></div>
    </form>
  `;
}
