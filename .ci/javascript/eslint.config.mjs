import js from '@eslint/js';
import globals from 'globals';

export default [
  { ignores: ['**/target/', '**/vendor/'] },
  js.configs.recommended,
  { files: ['**/*.js'], ignores: ['viewer/page/**'], languageOptions: { sourceType: 'commonjs', globals: globals.node } },
  { files: ['viewer/page/*.js'], languageOptions: { sourceType: 'module', globals: globals.browser } },
];
