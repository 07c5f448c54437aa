import type { Connect, ViteDevServer } from 'vite'

const WEB_FONTS = /<link\s[^>]*https:\/\/fonts\.g[^>]*>/g

const removeFontLinks: Connect.NextHandleFunction = (request, response, next) => {
  // The UI writes its page as one string and bypasses `transformIndexHtml`.
  if (request.headers.accept?.includes('text/html')) {
    const write = response.write.bind(response) as (...parts: unknown[]) => boolean
    response.write = (chunk: unknown, ...rest: unknown[]) =>
      write(typeof chunk === 'string' ? chunk.replace(WEB_FONTS, '') : chunk, ...rest)
  }
  next()
}

/** Removes the Google Fonts links, its only external requests, from the UI that vitest's root server serves. */
export function dropWebFonts({ middlewares }: Pick<ViteDevServer, 'middlewares'>): void {
  // Prepended, because a project's plugin is configured after the UI has added its middleware.
  middlewares.stack.unshift({ route: '', handle: removeFontLinks })
}
