import { defineConfig } from "vite";
import { VitePWA } from "vite-plugin-pwa";

export default defineConfig({
  base: "./",
  logLevel: "error",
  build: { assetsInlineLimit: 0 },
  plugins: [
    VitePWA({
      // Precaches the app, the model and the runtime for offline use. server.json may change between builds.
      workbox: {
        globPatterns: ["**/*"],
        globIgnores: ["server.json"],
        maximumFileSizeToCacheInBytes: 32 * 2 ** 20,
        clientsClaim: true,
      },
      manifest: {
        name: "Voice Journal",
        short_name: "Journal",
        description: "A journal that hears how you sound, and keeps your voice on your device.",
        background_color: "#faf6f0",
        theme_color: "#faf6f0",
        icons: [
          { src: "icon.svg", sizes: "any", type: "image/svg+xml" },
          { src: "icon.png", sizes: "512x512", type: "image/png", purpose: "maskable" },
        ],
      },
    }),
  ],
});
